// `node build.mjs TOOLS COMPONENT` builds the project in the working folder, with the jco that is installed in TOOLS.
// It leaves the list of sources beside the component.

import { spawnSync } from "node:child_process";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { SourceMap, createRequire } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import process from "node:process";
import { pathToFileURL } from "node:url";

const [tools, output] = process.argv.slice(2);
const [sdk, scratch] = [import.meta.dirname, dirname(output)];

const NOISE =
  /^(\s+at .*|.*bundle\.js.*|.*\(wizer .*|Additionally, .*|Stack:)\n|Promise rejected but never handled: /gm;

function mainModule() {
  const { main } = JSON.parse(readFileSync("package.json", "utf8"));
  const found = [main, "main.ts", "main.js"].find((file) => file && existsSync(file));
  if (!found) throw new Error("there is no main.ts or main.js, and `main` in package.json names no file");
  return resolve(found);
}

async function bundle() {
  const { rolldown } = await import(pathToFileURL(createRequire(join(tools, "any.js")).resolve("rolldown")).href);
  const entry = `
    import * as main from ${JSON.stringify(mainModule())};
    import { component } from ${JSON.stringify(join(sdk, "src/component.ts"))};
    export const { describe, open, process, migrate } = component(main);`;
  writeFileSync(join(scratch, "entry.js"), entry);
  const build = await rolldown({
    input: join(scratch, "entry.js"),
    external: [/^penstock:/],
    plugins: [{ name: "sdk", resolveId: (id) => (id === "penstock" ? join(sdk, "src/index.ts") : null) }],
    onwarn(warning) {
      if (warning.code === "UNRESOLVED_IMPORT") throw new Error(warning.message);
    },
  });
  const generated = await build.generate({ dir: scratch, sourcemap: "hidden", codeSplitting: false });
  return generated.output[0];
}

/** Where each line of the bundle came from, for stack traces. */
function places({ code, map }) {
  const [lookup, found] = [new SourceMap(JSON.parse(map.toString())), {}];
  code.split("\n").forEach((text, line) => {
    const { originalSource, originalLine, generatedLine } = lookup.findEntry(line, text.length);
    const file = generatedLine === line && resolve(scratch, originalSource);
    if (file && !file.startsWith(sdk) && !file.startsWith(scratch))
      found[line + 1] = `${relative(".", file)}:${originalLine + 1}`;
  });
  return found;
}

try {
  const [chunk, source] = [await bundle(), join(scratch, "bundle.js")];
  const lines = places(chunk);
  writeFileSync(source, `${chunk.code}\nvar PENSTOCK_LINES = ${JSON.stringify(lines)};\n`);
  const sources = chunk.moduleIds.filter(
    (file) => !file.startsWith(scratch) && !file.includes("\0") && existsSync(file),
  );
  writeFileSync(join(scratch, "sources.json"), JSON.stringify(sources));
  const options = ["--wit", join(sdk, "../../wit"), "--out", output, "--disable", "http", "fetch-event"];
  const jco = spawnSync(join(tools, "node_modules/.bin/jco"), ["componentize", source, ...options], {
    encoding: "utf8",
  });
  if (jco.status !== 0) {
    const said = `${jco.stderr}${jco.error ?? ""}`.replace(
      /\S*bundle\.js:(\d+):\d+/g,
      (frame, line) => lines[line] ?? frame,
    );
    throw new Error(said.replace(NOISE, "").trim());
  }
} catch (error) {
  process.stderr.write(`${error.message}\n`);
  process.exit(1);
}
