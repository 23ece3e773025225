// Each class's threshold for a wanted recall or precision.
const curves = readData("curves");
const pickRows = all("#picks [data-label]");
let chosenRow = pickRows[0];

// As `Front.pick`: along a front, recall rises and precision falls.
function pick({ front, objects }, figure, target) {
  const points = front.map(([threshold, tp, fp]) => ({ threshold, precision: tp / (tp + fp), recall: tp / objects }));
  if (figure === "precision") points.reverse();
  return points.find((point) => point[figure] >= target) ?? points.at(-1);
}

function showPicks() {
  const [figure, target] = [byId("figure").value, byId("target").valueAsNumber];
  if (!(target > 0 && target <= 1)) return;
  let short = 0;
  for (const row of pickRows) {
    const point = pick(curves.classes[row.dataset.label], figure, target);
    const reached = point?.[figure] >= target;
    if (!reached) short += 1;
    row.cells[1].textContent = point?.threshold ?? "never found";
    for (const [cell, name] of [[row.cells[2], "precision"], [row.cells[3], "recall"]]) {
      cell.textContent = point?.[name].toFixed(3) ?? "";
      cell.classList.toggle("short", Boolean(point) && name === figure && !reached);
    }
    row.querySelector("button").setAttribute("aria-pressed", row === chosenRow);
    if (row === chosenRow) showChosen(point);
  }
  byId("unreached").textContent = short
    ? `${count(short)} of ${count(pickRows.length)} cannot reach it at any threshold; ▼ marks the nearest.`
    : "";
  byId("every-class")?.replaceChildren(`--${figure} ${target}`);
}

// Draw the chosen class's curves into the empty plot, whose area is 300 by 200.
function showChosen(point) {
  const { steps, objects } = curves.classes[chosenRow.dataset.label];
  const [plot, name] = [byId("curve").querySelector("svg"), chosenRow.cells[0].textContent];
  const line = (share) =>
    steps.flatMap(([tp, fp], n) => (isNaN(share(tp, fp)) ? [] : [(300 * n) / (steps.length - 1), 200 - 200 * share(tp, fp)]));
  const [precision, recall, mark] = all("polyline", plot);
  const x = (300 * point?.threshold) / curves.highest;
  precision.setAttribute("points", line((tp, fp) => tp / (tp + fp)));
  recall.setAttribute("points", line((tp) => tp / objects));
  mark.setAttribute("points", point ? [x, 0, x, 200] : []);
  plot.querySelector("text").textContent = name;
  plot.setAttribute("aria-label", `Precision and recall of ${name} against the threshold`);
  byId("chosen")?.toggleAttribute("hidden", !point);
  byId("one-class")?.replaceChildren(`--classes ${quoted(name)} --score ${point?.threshold}`);
}

for (const [source, twin] of [["target", "target-slider"], ["target-slider", "target"]]) {
  byId(source).addEventListener("input", () => (byId(twin).value = byId(source).value));
}
byId("thresholds").addEventListener("input", () => {
  showPicks();
  sortRows(byId("picks"));
});
for (const row of pickRows) {
  for (const type of ["click", "focusin"]) {
    row.addEventListener(type, () => {
      chosenRow = row;
      showPicks();
    });
  }
}
showPicks();
