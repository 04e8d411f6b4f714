// Add a Copy button to each citation format under `root`.
function addCopyButtons(root) {
  for (const format of root.querySelectorAll(".cite .format")) {
    const summary = format.querySelector("summary");
    const button = Object.assign(document.createElement("button"), {
      type: "button",
      className: "copy",
      textContent: "Copy",
    });
    button.setAttribute("aria-label", `Copy as ${summary.textContent}`);
    button.addEventListener("click", async () => {
      const code = format.querySelector("pre");
      try {
        await navigator.clipboard.writeText(code.textContent);
        button.textContent = "Copied";
      } catch {
        // The clipboard is denied, or missing on an insecure origin
        format.open = true;
        getSelection()?.selectAllChildren(code);
        button.textContent = "Selected: copy it";
      }
      setTimeout(() => (button.textContent = "Copy"), 2500);
    });
    format.before(button);
  }
}

// The dialect tabs are most of a page's size, so they are fetched lazily, until that succeeds.
let tabsPromise;
function loadTabs() {
  const container = document.querySelector("[data-tabs]");
  tabsPromise ??= container && fetchTabs(container);
  return tabsPromise;
}

async function fetchTabs(container) {
  const status = Object.assign(document.createElement("p"), {
    role: "status",
    textContent: "Loading…",
  });
  container.replaceChildren(status);
  try {
    const response = await fetch(container.dataset.tabs);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    container.innerHTML = await response.text();
    addCopyButtons(container);
  } catch (error) {
    tabsPromise = undefined;
    const button = Object.assign(document.createElement("button"), {
      type: "button",
      className: "retry",
      textContent: "Try again",
    });
    button.addEventListener("click", () => {
      container.closest("details").querySelector("summary").focus(); // the button is removed
      loadTabs();
    });
    status.replaceChildren(`The listings did not load (${error.message}). `, button);
  }
}

// If the URL fragment identifies an element in a dialect tab, open that tab and scroll to it.
async function openTargetTab() {
  const findTarget = () => document.getElementById(location.hash.slice(1));
  if (location.hash && !findTarget()) await loadTabs();
  const tab = findTarget()?.closest(".dialects .sd-tab-content");
  if (tab) {
    tab.closest("details").open = true;
    tab.previousElementSibling.control.checked = true;
    location.replace(location.hash);
  }
}
window.addEventListener("hashchange", openTargetTab);

document.addEventListener("DOMContentLoaded", () => {
  addCopyButtons(document);
  document.querySelector("details.dialects")?.addEventListener("toggle", (event) => {
    if (event.target.open) loadTabs();
  });
  openTargetTab();
  // The theme leaves the contents drawer open, over the section that its link leads to
  const drawer = document.getElementById("pst-secondary-sidebar-modal");
  drawer?.addEventListener("click", (event) => event.target.closest("a") && drawer.close());
});
