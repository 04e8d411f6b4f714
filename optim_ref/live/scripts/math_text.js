// Typesets a listing's mathematics: with KaTeX if it is loaded, and otherwise from its text form.
import { createElement } from "./dom.js";

// A script operator with its brace or its one character, a lone brace, or any other character
const MATH_TOKEN_PATTERN = /[_^](?:\{|\P{M}\p{M}*)|./gsu;

/** @type {Map<string, HTMLElement>} */
const typesetElements = new Map();

/** Convert the subscripts and superscripts of `m_{t-1}^2` to elements. @param {string} text */
function renderScripts(text) {
  const root = createElement("span");
  /** @type {HTMLElement[]} the element that receives text inside each open brace */
  const stack = [root];
  for (const [token] of text.matchAll(MATH_TOKEN_PATTERN)) {
    const parent = stack[stack.length - 1];
    if (/^[_^]./u.test(token)) {
      const script = parent.appendChild(createElement(token[0] === "_" ? "sub" : "sup"));
      if (token[1] === "{") stack.push(script);
      else script.append(token.slice(1));
      continue;
    }
    if (token === "{") stack.push(parent);
    const closesScript = token === "}" && stack.length > 1 && stack.pop() !== stack.at(-1);
    if (!closesScript) parent.append(token === "-" ? "−" : token);
  }
  root.normalize();
  return root;
}

/** Return an element for one formula. @param {string} tex @param {string} text its text form */
export function renderMath(tex, text) {
  const { katex } = window;
  if (!katex) return renderScripts(text);
  const element = typesetElements.get(tex) ?? createElement("span");
  if (!typesetElements.has(tex)) katex.render(tex, element);
  typesetElements.set(tex, element);
  return element.cloneNode(true);
}
