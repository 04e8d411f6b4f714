// Fit wide formulas and tables to the column, and mark each side where content is still clipped.
const SCROLLER_SELECTOR = `.bd-article :is(
  .formula, .pst-scrollable-table-container, .output.text_html, .lines, .stepper-listing, pre,
  .thumbnails .sections)`;
const MIN_FORMULA_SCALE = 0.7; // subscripts are then about 9 px tall

const getOverflow = (element) => element.scrollWidth - element.clientWidth;

// Each function writes, then reads, then writes, so that it forces one layout.
function scaleFormulas() {
  const formulas = [...document.querySelectorAll(".formula")];
  for (const formula of formulas) formula.style.removeProperty("--scale");
  // The margin allows for the padding and the rounding of glyph widths, which do not scale
  const scales = formulas.map((x) => (getOverflow(x) ? (x.clientWidth - 6) / x.scrollWidth : 1));
  formulas.forEach((formula, index) => {
    if (scales[index] === 1) return;
    formula.style.setProperty("--scale", Math.max(scales[index], MIN_FORMULA_SCALE));
  });
}

function unwrapScrollingTables() {
  const containers = [...document.querySelectorAll(".pst-scrollable-table-container")];
  for (const container of containers) container.classList.remove("unwrapped");
  for (const container of containers.filter(getOverflow)) container.classList.add("unwrapped");
}

function updateScrollCues(scrollers) {
  const offsets = scrollers.map((x) => [x.scrollLeft, getOverflow(x) - x.scrollLeft]);
  offsets.forEach(([left, right], index) => {
    scrollers[index].classList.toggle("clipped-left", left > 1);
    scrollers[index].classList.toggle("clipped-right", right > 1);
  });
}

function fitContent() {
  scaleFormulas();
  unwrapScrollingTables();
  updateScrollCues([...document.querySelectorAll(SCROLLER_SELECTOR)]);
}

// The article's size follows the window's width, loaded fonts, and folds that open
const resizeObserver = new ResizeObserver(() => requestAnimationFrame(fitContent));
for (const article of document.querySelectorAll(".bd-article")) resizeObserver.observe(article);
document.querySelector(".dialects")?.addEventListener("change", fitContent);
document.fonts.addEventListener("loadingdone", fitContent);
document.addEventListener(
  "scroll",
  ({ target }) => target.matches?.(SCROLLER_SELECTOR) && updateScrollCues([target]),
  { capture: true },
);
