// Squares -> problems -> runs. Python has already written and escaped each problem's runs; they stay
// compressed until that problem is opened, so a large cell opens as fast as a small one.
(() => {
  const OUTCOMES = { y: ["✓", "yes"], n: ["✗", "no"], u: ["–", "unanswered"] };

  async function unpack(packed) {
    const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  }

  // A group of buttons is one tab stop. The arrow keys move within it, by what is on screen.
  function choices(group, onChoose) {
    const buttons = [...group.querySelectorAll("button")];
    const choose = (index) => {
      buttons.forEach((button, i) => {
        button.setAttribute("aria-pressed", i === index);
        button.tabIndex = i === index ? 0 : -1;
      });
      onChoose(index, buttons[index]);
    };
    const neighbour = (from, along, across, sign) =>
      (sign > 0 ? buttons : [...buttons].reverse()).find(
        (button) => button[across] === from[across] && sign * (button[along] - from[along]) > 0,
      );
    group.addEventListener("click", (event) => {
      const index = buttons.indexOf(event.target.closest("button"));
      if (index >= 0) choose(index);
    });
    group.addEventListener("keydown", (event) => {
      const move = {
        ArrowRight: () => neighbour(event.target, "offsetLeft", "offsetTop", 1),
        ArrowLeft: () => neighbour(event.target, "offsetLeft", "offsetTop", -1),
        ArrowDown: () => neighbour(event.target, "offsetTop", "offsetLeft", 1),
        ArrowUp: () => neighbour(event.target, "offsetTop", "offsetLeft", -1),
        Home: () => buttons[0],
        End: () => buttons.at(-1),
      }[event.key];
      if (!move || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      event.stopPropagation(); // Jupyter would move to another cell.
      const next = move();
      next?.focus();
      next?.click();
    });
    return choose;
  }

  function start(explorer) {
    explorer.dataset.started = "";
    const part = (name) => explorer.querySelector(`.${name}`);
    const { words, first } = explorer.dataset;
    const meanings = JSON.parse(words);
    const problems = [...part("problems").children];
    const packed = part("transcripts").content.children;
    let square, problem, latest = 0;

    async function showRuns() {
      if (!packed.length) return;
      const request = ++latest;
      const { before, squares, after } = await unpack(packed[problem].textContent);
      if (request === latest) part("detail").innerHTML = before + squares[square] + after;
    }

    const chooseProblem = choices(part("problems"), (index) => {
      problem = index;
      showRuns();
    });
    const chooseSquare = choices(part("squares"), (index, button) => {
      square = index;
      part("chosen").textContent = button.title;
      problems.forEach((row, i) => {
        const outcome = button.dataset.outcomes[i];
        const mark = row.firstElementChild;
        [mark.textContent, mark.className] = OUTCOMES[outcome];
        mark.setAttribute("aria-label", meanings[outcome]);
      });
      chooseProblem(problem ?? Math.max(0, button.dataset.outcomes.indexOf("y")));
    });
    part("browser").hidden = false;
    chooseSquare(Number(first));
  }

  document.querySelectorAll(".ha .explorer:not([data-started])").forEach(start);
})();
