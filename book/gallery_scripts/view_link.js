// Convert between a view and a URL fragment. docs/gallery.md specifies the format.

const VIEW_FORMAT = "1";
export const DEFAULT_CAMERA = [-30, 28, 2.2];
const CAMERA_LIMITS = [
  [-180, 180],
  [-85, 85],
  [0.8, 5],
];
// Each setting's values, with their labels. The first is the default.
export const SETTINGS = {
  plane: { principal: "Principal plane", random: "Random plane" },
  mode: { "2d": "2-D", "3d": "3-D" },
  scale: { log: "Log", linear: "Linear" },
  axes: { shared: "Same axes", separate: "Fit each" },
};

/** @param {string} left @param {string} right @returns {GalleryView} */
export function createDefaultView(left, right) {
  const [plane, mode, scale, axes] = Object.values(SETTINGS).map((x) => Object.keys(x)[0]);
  return { left, right, plane, mode, scale, axes, checkpoint: Infinity, camera: DEFAULT_CAMERA };
}

/** Wrap the azimuth, clamp the rest, and round as a link does. @param {number[]} camera */
export function normalizeCamera([azimuth, ...others]) {
  return [azimuth - 360 * Math.round(azimuth / 360), ...others].map((value, index) => {
    const [low, high] = CAMERA_LIMITS[index];
    return Number(Math.min(high, Math.max(low, value)).toFixed(2));
  });
}

/** `format` is last, so that a truncated link lacks it. @param {GalleryView} view */
export function formatView(view) {
  const checkpoint = view.checkpoint === Infinity ? "last" : view.checkpoint;
  return Object.entries({ ...view, checkpoint, format: VIEW_FORMAT })
    .map(([key, value]) => `${key}=${encodeURI(String(value))}`)
    .join("&");
}

/**
 * Return the value that `text` gives to `key`, or undefined if either is invalid.
 * @param {string} key @param {string} text @param {string[]} ids
 */
function parseField(key, text, ids) {
  if (key === "checkpoint") {
    if (text === "last") return Infinity;
    return /^\d{1,6}$/.test(text) ? Number(text) : undefined;
  }
  if (key === "camera") {
    const camera = text.split(",").map((part) => (part ? Number(part) : NaN));
    const isValid = CAMERA_LIMITS.every(([low, high], i) => camera[i] >= low && camera[i] <= high);
    return isValid && camera.length === CAMERA_LIMITS.length ? camera : undefined;
  }
  const setting = Object.entries(SETTINGS).find(([name]) => name === key)?.[1] ?? {};
  const choices = key === "left" || key === "right" ? ids : Object.keys(setting);
  return choices.find((choice) => choice === text);
}

/**
 * Return the view of `fragment`, with a message if any part of it was not understood.
 * @param {string} fragment @param {GalleryView} defaultView
 * @param {string[]} ids the entries that exist
 */
export function parseView(fragment, defaultView, ids) {
  const quote = (/** @type {string} */ text) => `“${text.replace(/^(.{60}).+/s, "$1…")}”`;
  const { format, ...fields } = Object.fromEntries(new URLSearchParams(fragment));
  if (format && format !== VIEW_FORMAT) {
    const problem = `This link has format ${quote(format)}, but this site reads format ${VIEW_FORMAT}.`;
    return { view: defaultView, message: `${problem} The default view is shown.` };
  }
  const view = { ...defaultView };
  const invalidFields = [];
  for (const [key, text] of Object.entries(fields)) {
    const value = parseField(key, text, ids);
    if (value === undefined) invalidFields.push(quote(text ? `${key}=${text}` : key));
    else Object.assign(view, { [key]: value });
  }
  const problems = [];
  if (fragment && !format) problems.push("is incomplete");
  if (invalidFields.length) {
    problems.push(`has unknown values (${invalidFields.slice(0, 3).join(", ")})`);
  }
  const message = `This link ${problems.join(" and ")}. Defaults replace what could not be read.`;
  return { view, message: problems.length ? message : "" };
}
