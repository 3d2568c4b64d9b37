// One figure at a time, so that the page answers clicks while they are drawn.
(async () => {
  const config = {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "zoom2d", "resetScale2d"]],
    toImageButtonOptions: { format: "svg" },
  };
  for (const plot of document.querySelectorAll(".ha .plot")) {
    await new Promise((resume) => setTimeout(resume));
    const { data, layout } = JSON.parse(plot.dataset.figure);
    await Plotly.newPlot(plot, data, layout, config);
  }
  document.body.dataset.drawn = "";
})();
