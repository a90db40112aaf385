// Starts Python from the files that are embedded in the page.

async function decompressEmbeddedFiles() {
  const elements = [...document.querySelectorAll("script[data-file]")];
  const entries = elements.map(async (element) => {
    const text = atob(element.textContent);
    const bytes = new Uint8Array(text.length);
    for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
    element.remove();
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    return [element.dataset.file, await new Response(stream).arrayBuffer()];
  });
  return new Map(await Promise.all(entries));
}

async function startPython() {
  const files = await decompressEmbeddedFiles();
  // Pyodide never settles its promise if the browser cannot compile it.
  if (!WebAssembly.validate(files.get("pyodide.asm.wasm"))) throw new Error("WebAssembly is too old");
  // Pyodide fetches its files by URL. They are all here, and the page's policy blocks every real request.
  window.fetch = async (url) =>
    new Response(files.get(String(url).split("/").pop()), { headers: { "Content-Type": "application/wasm" } });
  const importModule = (name) => import(URL.createObjectURL(new Blob([files.get(name)], { type: "text/javascript" })));
  const [{ loadPyodide }, { default: createPyodideModule }] = await Promise.all(
    ["pyodide.mjs", "pyodide.asm.mjs"].map(importModule),
  );
  const indexURL = "embedded://runtime/";
  const pyodide = await loadPyodide({
    indexURL,
    createPyodideModule,
    env: { PYTHONPATH: "/risklearn.zip", PYDANTIC_DISABLE_PLUGINS: "1" },
    fsInit: async (fileSystem) => fileSystem.writeFile("/risklearn.zip", new Uint8Array(files.get("risklearn.zip"))),
    stdout: () => {}, // messages for an operator, which include the quiz's answers
  });
  await pyodide.loadPackage(indexURL + [...files.keys()].find((name) => name.endsWith(".whl")));
  files.clear();
  return pyodide;
}
