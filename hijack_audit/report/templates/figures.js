// Starting plotly takes longer than all the rest of the page, so it waits until the page is open.
// The figures are then drawn one at a time, and the page answers clicks between them.
addEventListener("load", async () => {
  const pause = () => new Promise((resume) => setTimeout(resume, 20));
  await pause();
  await new Promise((onload) => {
    const source = new Blob([document.getElementById("plotly").text], { type: "text/javascript" });
    document.head.append(Object.assign(document.createElement("script"), { src: URL.createObjectURL(source), onload }));
  });
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "resetScale2d"]],
    toImageButtonOptions: { format: "svg" },
  };
  for (const plot of document.querySelectorAll(".ha .plot")) {
    await pause();
    const { data, layout } = JSON.parse(plot.dataset.figure);
    await Plotly.newPlot(plot, data, layout, config);
  }
  document.body.dataset.drawn = "";
});
