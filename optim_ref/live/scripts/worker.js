// A web worker that compiles the editor's rule with the Python package, in Pyodide.
// python_worker.js is its client.
const resolveUrl = (/** @type {string} */ path) => new URL(path, import.meta.url).href;
const reportFailure = (/** @type {unknown} */ error) => postMessage({ failure: String(error) });
const nativeFetch = fetch;

// If its WebAssembly fails to download, Pyodide only logs a warning, and never finishes loading
globalThis.fetch = async (url, options) => {
  try {
    const response = await nativeFetch(url, options);
    if (!response.ok) throw new Error(`HTTP ${response.status} for ${response.url}`);
    return new Response(await response.blob(), response);
  } catch (error) {
    reportFailure(error);
    throw error;
  }
};

async function importEditorModule() {
  const { loadPyodide } = await import(resolveUrl("pyodide/pyodide.mjs"));
  const [pyodide, archive] = await Promise.all([loadPyodide(), fetch(resolveUrl("optim_ref.zip"))]);
  pyodide.unpackArchive(await archive.arrayBuffer(), "zip");
  return pyodide.pyimport("optim_ref.live.editor");
}

const editorModule = importEditorModule();
addEventListener("message", async ({ data: source }) => {
  try {
    const module = await editorModule;
    postMessage({ phase: "executing" });
    const json = module.load_edited_rule(source, () => postMessage({ phase: "compiling" }));
    postMessage({ response: JSON.parse(json) });
  } catch (error) {
    reportFailure(error);
  }
});
