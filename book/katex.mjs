// Reads one JSON request per line from stdin, and writes KaTeX's HTML or error as JSON to stdout.
import { createInterface } from "node:readline";
import katex from "katex";

for await (const line of createInterface({ input: process.stdin })) {
  const { tex, displayMode } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ html: katex.renderToString(tex, { displayMode, strict: true }) }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.message }));
  }
}
