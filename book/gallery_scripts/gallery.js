// <landscape-gallery>: compares two stored landscapes. What it draws is a function of the view and
// of the finished downloads, so a slow response cannot show an entry that is no longer selected.
import {
  createButton,
  createElement,
  getErrorMessage,
  isWebGlAvailable,
  loadScript,
} from "../../optim_ref/live/scripts/dom.js";
import { UrlStore } from "../../optim_ref/live/scripts/url_store.js";
import { createCaption } from "./caption.js";
import { createRadioGroup, Thumbnails } from "./controls.js";
import { CurveCharts } from "./curve_charts.js";
import { LossScale } from "./loss_scale.js";
import { Panel } from "./panel.js";
import {
  createDefaultView,
  DEFAULT_CAMERA,
  formatView,
  normalizeCamera,
  parseView,
  SETTINGS,
} from "./view_link.js";

const SIDES = /** @type {const} */ (["left", "right"]);
const SETTING_LABELS = { plane: "Plane", mode: "View", scale: "Loss scale", axes: "Axis limits" };
const PLOTLY_URL = new URL("../live/plotly-gl3d.min.js", import.meta.url).href;
const DOWNLOAD_TIMEOUT_MS = 60_000;
const ZOOM_FACTOR = 1.2;

/** @param {string} id @returns {Promise<GalleryEntry>} */
async function fetchEntry(id) {
  const signal = AbortSignal.timeout(DOWNLOAD_TIMEOUT_MS);
  const response = await fetch(new URL(`entries/${id}.json`, import.meta.url), { signal });
  if (!response.ok) throw new Error(`HTTP status ${response.status}`);
  const entry = await response.json().catch(() => undefined);
  if (entry?.id !== id) throw new Error("the response is not this landscape's data");
  return entry;
}

/** Return the left, right, bottom and top of all `planes`. @param {GalleryPlane[]} planes */
function computeLimits(planes) {
  const axes = [planes.flatMap(({ x }) => x), planes.flatMap(({ y }) => y)];
  return axes.flatMap((values) => [Math.min(...values), Math.max(...values)]);
}

export class Gallery extends HTMLElement {
  #defaultView = createDefaultView(this.dataset.left ?? "", this.dataset.right ?? "");
  view = this.#defaultView;
  #colours = (this.dataset.colours ?? "").split(" ");
  /** By an entry's id, or PLOTLY_URL. @type {Map<string, { value?: unknown, error?: string }>} */
  #downloads = new Map();
  /** @type {number | undefined} */
  #previewedCheckpoint;
  #urlStore = new UrlStore();
  #selectionKey = "";
  #scale = new LossScale([], true);

  #thumbnails = new Thumbnails(
    /** @type {HTMLElement} */ (this.querySelector(".thumbnails")),
    (side, id) => {
      this.update({ [side]: id });
      this.#viewer.scrollIntoView({ block: "nearest" });
    },
  );
  #panels = ["First", "Second"].map(
    (ordinal) => new Panel(this, this.#thumbnails.createPicker(`${ordinal} landscape`)),
  );
  #curveCharts = new CurveCharts(this);
  #notice = createElement("p", { className: "notice", role: "alert" });
  #remark = createElement("p", { className: "remark", role: "status" });
  #legend = createElement("div", { className: "legend" });
  #caption = createElement("div", { className: "gallery-caption" });
  #copyButton = createButton("Copy link", () => this.#copyLink());
  #cameraButtons = createElement(
    "div",
    { className: "camera-buttons" },
    createButton("+", () => this.moveCamera(0, 0, ZOOM_FACTOR), "Zoom in"),
    createButton("−", () => this.moveCamera(0, 0, 1 / ZOOM_FACTOR), "Zoom out"),
    createButton("Reset camera", () => this.update({ camera: DEFAULT_CAMERA })),
  );
  #viewer = createElement("div", { className: "viewer" });

  connectedCallback() {
    const groups = Object.entries(SETTING_LABELS).map(([name, label]) =>
      createRadioGroup(
        name,
        label,
        Reflect.get(SETTINGS, name),
        Reflect.get(this.view, name),
        (value) => this.update({ [name]: value }),
      ),
    );
    const swap = () => this.update({ left: this.view.right, right: this.view.left });
    const swapButton = Object.assign(createButton("⇄", swap, "Swap"), { className: "swap" });
    const [leftPanel, rightPanel] = this.#panels.map((panel, index) => {
      panel.picker.onchange = () => this.update({ [SIDES[index]]: panel.picker.value });
      return panel.element;
    });
    this.#viewer.append(
      this.#notice,
      createElement("div", { className: "toolbar" }, ...groups, this.#copyButton),
      createElement("div", { className: "columns panels" }, leftPanel, swapButton, rightPanel),
      createElement("div", { className: "toolbar" }, this.#legend, this.#cameraButtons),
      this.#remark,
    );
    const fallback = this.querySelector(".fallback");
    fallback?.replaceWith(this.#viewer, this.#curveCharts.element, this.#caption);

    window.addEventListener("hashchange", () => this.#openLink());
    this.#urlStore.restoreBackup();
    this.#openLink();
    this.#draw();
    new ResizeObserver(() => requestAnimationFrame(() => this.#draw())).observe(this);
    const themeObserver = new MutationObserver(() => this.#draw());
    themeObserver.observe(document.documentElement, { attributeFilter: ["data-theme"] });
  }

  /** Show the view in the URL's fragment, unless that is the id of an element. */
  #openLink() {
    this.#urlStore.reset(location.hash);
    const fragment = location.hash.slice(1);
    if (document.getElementById(fragment)) return;
    const ids = this.#thumbnails.buttons.map((button) => button.value);
    const { view, message } = parseView(fragment, this.#defaultView, ids);
    this.#setView(view, message);
    if (fragment) this.#viewer.scrollIntoView({ block: "nearest" });
  }

  /** @param {GalleryView} view @param {string} message */
  #setView(view, message = "") {
    const lacksWebGl = view.mode === "3d" && this.view.mode !== "3d" && !isWebGlAvailable();
    const fallback = "3-D needs WebGL, which this browser does not provide. This is the 2-D view.";
    this.view = lacksWebGl ? { ...view, mode: "2d" } : view;
    this.#notice.textContent = [message, lacksWebGl ? fallback : ""].join(" ").trim();
    this.#copyButton.textContent = "Copy link";
    this.#previewedCheckpoint = undefined;
    this.#draw();
  }

  /** Apply `changes` to the view, and then to the URL. @param {Partial<GalleryView>} changes */
  update(changes) {
    this.#setView({ ...this.view, ...changes });
    this.#urlStore.save(`#${formatView(this.view)}`);
  }

  /** @param {number} azimuthChange @param {number} elevationChange @param {number} zoom */
  moveCamera(azimuthChange, elevationChange, zoom) {
    const [azimuth, elevation, distance] = this.view.camera;
    const camera = [azimuth + azimuthChange, elevation + elevationChange, distance / zoom];
    this.update({ camera: normalizeCamera(camera) });
  }

  /** Draw `checkpoint` without changing the view. @param {number | undefined} checkpoint */
  previewCheckpoint(checkpoint) {
    if (checkpoint === this.#previewedCheckpoint) return;
    this.#previewedCheckpoint = checkpoint;
    this.#draw();
  }

  async #copyLink() {
    const { href } = new URL(`gallery.html#${formatView(this.view)}`, location.href);
    try {
      await navigator.clipboard.writeText(href);
      this.#copyButton.textContent = "Copied";
    } catch {
      const input = createElement("input", { value: href, readOnly: true, ariaLabel: "The link" });
      this.#notice.replaceChildren("The clipboard is not available. Copy this link:", input);
      input.focus();
      input.select();
    }
  }

  /**
   * Return a download's state, and start it on the first call. Its end redraws the gallery.
   * @param {string} key @param {(key: string) => Promise<unknown>} load
   */
  #getDownload(key, load) {
    if (!this.#downloads.has(key)) {
      this.#downloads.set(key, {});
      load(key)
        .then(
          (value) => this.#downloads.set(key, { value }),
          (error) => this.#downloads.set(key, { error: getErrorMessage(error) }),
        )
        .then(() => this.#draw());
    }
    return this.#downloads.get(key) ?? {};
  }

  /** Describe a download that is unfinished or failed. @param {string | undefined} error */
  #createDownloadStatus(error, subject = "this landscape") {
    if (!error) return [`Loading ${subject}…`];
    const retry = () => {
      for (const [key, download] of this.#downloads)
        if (download.error) this.#downloads.delete(key);
      this.#draw();
    };
    return [`Could not load ${subject}: ${error}.`, createButton("Retry", retry)];
  }

  #draw() {
    const { view } = this;
    const ids = SIDES.map((side) => view[side]);
    const downloads = ids.map((id) => this.#getDownload(id, fetchEntry));
    const entries = downloads.map(({ value }) => /** @type {GalleryEntry | undefined} */ (value));
    const loadedEntries = entries.filter((entry) => entry !== undefined);
    const is3d = view.mode === "3d";
    const plotly = is3d ? this.#getDownload(PLOTLY_URL, loadScript) : undefined;

    // A plane is available if every entry that has any surface has it
    const planeNames = Object.keys(SETTINGS.plane).filter((name) =>
      loadedEntries.every(({ planes }) => planes[name] || !Object.keys(planes).length),
    );
    const planeName = planeNames.includes(view.plane) ? view.plane : planeNames[0];
    const planes = loadedEntries.flatMap((entry) => entry.planes[planeName] ?? []);
    const key = `${ids} ${entries.map(Boolean)} ${planeName} ${view.scale} ${view.axes}`;
    if (key !== this.#selectionKey) this.#drawSelection(loadedEntries, planes, planeName);
    this.#selectionKey = key;
    for (const input of this.#viewer.querySelectorAll("input")) {
      input.checked = input.value === Reflect.get({ ...view, plane: planeName }, input.name);
      input.disabled = input.name === "plane" && !planeNames.includes(input.value);
    }
    this.#cameraButtons.hidden = !is3d;

    const checkpoint = this.#previewedCheckpoint ?? view.checkpoint;
    this.#panels.forEach((panel, index) => {
      const entry = entries[index];
      const plane = entry?.planes[planeName];
      let frame;
      let placeholder;
      if (!entry) placeholder = this.#createDownloadStatus(downloads[index].error);
      else if (!plane) placeholder = ["No surface is stored for this run. Its curves are below."];
      else if (plotly && !plotly.value)
        placeholder = this.#createDownloadStatus(plotly.error, "the 3-D library");
      else {
        const limits = computeLimits(view.axes === "shared" ? planes : [plane]);
        const { camera } = view;
        frame = { key, title: entry.title, plane, limits, scale: this.#scale, checkpoint, camera };
      }
      panel.draw(entry?.summary ?? "", frame, is3d, placeholder ?? []);
    });
    const series = loadedEntries.map((entry, index) => {
      const isDuplicate = index > 0 && entry.colours[0] === loadedEntries[0].colours[0];
      return { entry, colour: entry.colours[Number(isDuplicate)], plane: entry.planes[planeName] };
    });
    this.#curveCharts.draw(series, checkpoint);
    const isFinished = [...downloads, ...(plotly ? [plotly] : [])].every((x) => x.value || x.error);
    this.toggleAttribute("data-ready", isFinished);
  }

  /**
   * Draw what does not depend on the checkpoint or the camera.
   * @param {GalleryEntry[]} entries @param {GalleryPlane[]} planes @param {string} planeName
   */
  #drawSelection(entries, planes, planeName) {
    const { view } = this;
    const losses = planes.flatMap((plane) => [...plane.loss, ...(plane.trajectory?.loss ?? [])]);
    this.#scale = new LossScale(losses, view.scale === "log", this.#colours);
    this.#legend.replaceChildren(...(planes.length ? ["Loss", this.#scale.createLegend()] : []));
    const isOneTask = entries.every((entry) => entry.task === entries[0].task);
    this.#remark.textContent = isOneTask
      ? ""
      : "The tasks differ, so these losses are not comparable.";
    this.#caption.replaceChildren(...createCaption([...new Set(entries)], planeName));
    this.#thumbnails.draw([view.left, view.right], planeName);
    SIDES.forEach((side, index) => {
      this.#panels[index].picker.value = view[side];
    });
  }
}

customElements.define("landscape-gallery", Gallery);
