// An object's data-score is that of its true positive: past that score, it is a false negative.
const slider = document.getElementById("score");
const filter = document.getElementById("class");

function redraw() {
  document.getElementById("shown").textContent = slider.valueAsNumber.toFixed(2);
  for (const figure of document.querySelectorAll("#worst figure")) {
    for (const box of figure.querySelectorAll("rect")) {
      const reached = Number(box.dataset.score) >= slider.valueAsNumber;
      const wanted = filter.value === "" || box.dataset.label === filter.value;
      if (box.classList.contains("object")) {
        box.classList.toggle("truth", reached);
        box.classList.toggle("fn", !reached);
      }
      box.classList.toggle("off", !wanted || (box.matches(".tp, .fp") && !reached));
    }
    const count = (kind) => figure.querySelectorAll(`rect.${kind}:not(.off)`).length;
    figure.querySelector("b").textContent =
      `true positives ${count("tp")}, false positives ${count("fp")}, false negatives ${count("fn")}`;
    figure.classList.toggle("off", filter.value !== "" && !figure.querySelector("rect:not(.off)"));
  }
}

slider.addEventListener("input", redraw);
filter.addEventListener("change", redraw);
redraw();
