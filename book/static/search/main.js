// Show results under the theme's search fields: the dialog's, and the search page's.
import { SITE_URL, searchSite } from "./engine.js";
import { MAX_QUERY_LENGTH } from "./query.js";

const DEBOUNCE_MS = 80;
const FALLBACK_PAGES = {
  "All the algorithms": "book/algorithms.html",
  Glossary: "book/glossary.html",
  "Course overview": "book/course.html",
  "API reference": "book/api.html",
};

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** @param {import("./engine.js").Result} result */
function renderResult({ url, title, section, excerpt }) {
  const heading = createElement("span", { className: "search-title" }, title);
  if (section) heading.append(createElement("span", {}, ` › ${section}`));
  const words = excerpt.flatMap(({ text, isMatch }) => [
    " ",
    isMatch ? createElement("mark", {}, text) : text,
  ]);
  const paragraph = createElement("span", { className: "search-excerpt" }, ...words);
  return createElement("li", {}, createElement("a", { href: url }, heading, paragraph));
}

function renderFallbackLinks() {
  return Object.entries(FALLBACK_PAGES).map(([title, path]) =>
    renderResult({ url: new URL(path, SITE_URL).href, title, section: undefined, excerpt: [] }),
  );
}

/**
 * @param {string} query
 * @param {Awaited<ReturnType<typeof searchSite>>} response
 */
function formatStatus(query, { results, pageCount, correctedQuery, isPartial }) {
  if (!pageCount) return `No page matches “${query}”. Try another word, or one of these pages.`;
  const correction = correctedQuery ? `Showing results for “${correctedQuery}”. ` : "";
  if (isPartial) return `${correction}No page has every word. These have some of them.`;
  if (pageCount > results.length) return `${correction}The best ${results.length} pages.`;
  return `${correction}${pageCount} ${pageCount === 1 ? "page" : "pages"}.`;
}

class SearchPanel {
  status = createElement("p", { role: "status" });
  retryButton = createElement("button", { type: "button", hidden: true }, "Try again");
  list = createElement("ol", { ariaLabel: "Search results" });
  element = createElement("div", { className: "search-results" });
  requestCount = 0;
  debounceTimer = 0;

  /** @param {HTMLFormElement} form */
  constructor(form) {
    this.dialog = form.closest("dialog");
    this.input = /** @type {HTMLInputElement} */ (form.elements.namedItem("q"));
    this.input.maxLength = MAX_QUERY_LENGTH;
    this.element.append(this.status, this.retryButton, this.list);
    form.after(this.element);

    this.input.addEventListener("input", () => {
      clearTimeout(this.debounceTimer);
      this.debounceTimer = setTimeout(() => this.updateResults(), DEBOUNCE_MS);
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.selectFirstResult();
    });
    this.retryButton.addEventListener("click", (event) => {
      event.stopPropagation(); // the theme takes a key press's click for one on the backdrop
      this.input.focus();
      this.updateResults();
    });
    // A link to a section of the current page does not unload the dialog
    this.list.addEventListener("click", () => this.dialog?.close());
    this.input.addEventListener("keydown", (event) => this.moveFocus(event));
    this.element.addEventListener("keydown", (event) => this.moveFocus(event));
    if (!this.dialog) {
      this.input.value ||= new URLSearchParams(location.search).get("q") ?? "";
      this.input.focus();
    }
    if (this.input.value) this.updateResults();
  }

  /** Search for the field's text. Return whether its results are shown, and there are any. */
  async updateResults() {
    clearTimeout(this.debounceTimer);
    const requestId = ++this.requestCount;
    const query = this.input.value.trim().slice(0, MAX_QUERY_LENGTH);
    if (!this.dialog) {
      const search = query && `?${new URLSearchParams({ q: query })}`;
      history.replaceState(null, "", location.pathname + search);
    }
    if (!query) {
      this.render("", []);
      return false;
    }
    if (!this.list.childElementCount || !this.retryButton.hidden) this.render("Searching…", []);
    const response = await searchSite(query).catch(console.error);
    if (requestId !== this.requestCount) return false;
    if (!response) {
      const message = "The search index could not be downloaded. Check your connection.";
      this.render(message, renderFallbackLinks(), true);
      return false;
    }
    const items = response.pageCount ? response.results.map(renderResult) : renderFallbackLinks();
    this.render(formatStatus(query, response), items);
    this.element.classList.toggle("has-matches", response.pageCount > 0);
    return response.pageCount > 0;
  }

  /**
   * @param {string} status
   * @param {HTMLLIElement[]} items
   */
  render(status, items, hasFailed = false) {
    const hadFocus = this.list.contains(document.activeElement);
    this.status.textContent = status;
    this.retryButton.hidden = !hasFailed;
    this.list.replaceChildren(...items);
    this.element.classList.remove("has-matches");
    this.element.scrollTop = 0;
    if (hadFocus) (this.list.querySelector("a") ?? this.input).focus();
  }

  /** Open the first result from the dialog, or focus it on the search page. */
  async selectFirstResult() {
    if (!(await this.updateResults())) return;
    const link = this.list.querySelector("a");
    if (!this.dialog) link?.focus();
    else if (this.dialog.open) link?.click();
  }

  /**
   * The arrow keys move between the field and the results, and typing returns to the field.
   * @param {KeyboardEvent} event
   */
  moveFocus(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (offset) {
      event.preventDefault();
      /** @type {HTMLElement[]} */
      const targets = [this.input, ...this.element.querySelectorAll("a")];
      if (!this.retryButton.hidden) targets.splice(1, 0, this.retryButton);
      targets[targets.indexOf(/** @type {HTMLElement} */ (event.target)) + offset]?.focus();
    } else if (/^(\S|Backspace)$/.test(event.key)) {
      this.input.focus();
    }
  }
}

for (const form of document.forms) {
  if (form.matches(".bd-search")) new SearchPanel(form);
}
