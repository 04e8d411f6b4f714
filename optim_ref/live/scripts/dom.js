// DOM and formatting utilities. Text is inserted only as text nodes, never parsed as HTML.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {NoInfer<Partial<HTMLElementTagNameMap[Tag]>>} [properties]
 * @param {(Node | string)[]} children
 */
export function createElement(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/** @param {string} text @param {() => unknown} onclick */
export function createButton(text, onclick, ariaLabel = "") {
  return createElement("button", { type: "button", onclick, ariaLabel: ariaLabel || null }, text);
}

/** @param {string} text @param {Node} control */
export function createLabel(text, control) {
  return createElement("label", {}, createElement("span", {}, text), control);
}

/** @param {(Node | string)[]} controls */
export function createControlBar(...controls) {
  return createElement("div", { className: "control-bar" }, ...controls);
}

/** @param {string} summary @param {Node[]} children */
export function createDetails(summary, ...children) {
  return createElement("details", {}, createElement("summary", {}, summary), ...children);
}

/**
 * @param {string[][]} choices pairs of a value and its text
 * @param {(value: string) => unknown} onSelect
 */
export function createSelect(choices, onSelect) {
  const options = choices.map(([value, text]) => new Option(text, value));
  const select = createElement("select", {}, ...options);
  select.onchange = () => onSelect(select.value);
  return select;
}

/**
 * Keep JupyterLab's shortcuts, such as Enter and the arrow keys, from consuming the key presses
 * in `element` and its descendants.
 * @param {HTMLElement} element
 */
export function suppressNotebookShortcuts(element) {
  // The shortcuts' selectors match the focused element itself, so marking an ancestor is not enough
  element.addEventListener("focusin", ({ target }) => {
    /** @type {HTMLElement} */ (target).dataset.lmSuppressShortcuts = "true";
  });
  // JupyterLab also cancels Enter's `beforeinput`, and the input then fires no `change`
  const hideInputEvent = (/** @type {Event} */ event) =>
    event.target instanceof HTMLInputElement && event.stopPropagation();
  element.addEventListener("beforeinput", hideInputEvent, true);
}

/** @param {number} value */
export function formatNumber(value, significantDigits = 3) {
  const magnitude = Math.abs(value);
  const isFixedPoint =
    magnitude === 0 || (magnitude >= 1e-3 && magnitude < 1e5) || !Number.isFinite(magnitude);
  const rounded = Number(value.toPrecision(significantDigits));
  const text = isFixedPoint ? String(rounded) : rounded.toExponential().replace("+", "");
  return text.replaceAll("-", "−").replace("Infinity", "∞");
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}

export function isWebGlAvailable() {
  const context = createElement("canvas").getContext("webgl");
  context?.getExtension("WEBGL_lose_context")?.loseContext(); // a page has few contexts
  return context !== null;
}

/** @type {Map<string, Promise<unknown>>} */
const scriptPromises = new Map();

/** Load a script once. After a failure, the next call retries. @param {string} src */
export function loadScript(src) {
  const promise =
    scriptPromises.get(src) ??
    new Promise((resolve, reject) => {
      const onerror = () => {
        scriptPromises.delete(src);
        reject(new Error(`failed to load ${src}`));
      };
      document.head.append(createElement("script", { src, onload: resolve, onerror }));
    });
  scriptPromises.set(src, promise);
  return promise;
}
