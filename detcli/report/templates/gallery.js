// An object's data-score is that of the hit on it, so it turns into a miss as the slider passes it.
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
        box.classList.toggle("miss", !reached);
      }
      box.classList.toggle("off", !wanted || (box.matches(".hit, .alarm") && !reached));
    }
    const count = (kind) => figure.querySelectorAll(`rect.${kind}:not(.off)`).length;
    figure.querySelector("b").textContent =
      `hits ${count("hit")}, false alarms ${count("alarm")}, misses ${count("miss")}`;
    figure.classList.toggle("off", filter.value !== "" && !figure.querySelector("rect:not(.off)"));
  }
}

slider.addEventListener("input", redraw);
filter.addEventListener("change", redraw);
redraw();
