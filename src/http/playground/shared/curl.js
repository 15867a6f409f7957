// A request as a curl command, and the button that copies it.

import { address, toJson } from "./api.js";
import { find, setText } from "./dom.js";
import { keyIsNeeded } from "./key.js";

/** Linux allows an argument 128 KiB, and a UTF-16 unit takes up to three bytes. */
const MAX_ARGUMENT_LENGTH = 40_000;
const CONFIRMATION_MS = 2500;

const box = find("curl", HTMLElement);
const copied = find("copied", HTMLElement);

/** @param {string} text */
function quote(text) {
  return `'${text.replaceAll("'", "'\\''")}'`;
}

/** @typedef {import("./api.js").Call & { wanted: string }} Command `wanted` is the part to print, as jq names it. */

/** @param {Command} command */
function spell({ path, body = {}, wanted }) {
  const given = Object.entries(body).filter(([, value]) => value !== undefined);
  const fields = given.map(([name, value]) => `  "${name}": ${toJson(value)}`);
  const data = quote(`{\n${fields.join(",\n")}\n}`);
  const piped = data.length > MAX_ARGUMENT_LENGTH;
  return [
    `${piped ? `printf %s ${data} | ` : ""}curl -sS ${quote(address(path))}`,
    "-H 'Content-Type: application/json'",
    ...(keyIsNeeded() ? ['-H "Authorization: Bearer $API_KEY"'] : []),
    `-d ${piped ? "@-" : data}`,
    `| jq -r ${quote(`.error.message // ${wanted}`)}`,
  ].join(" \\\n  ");
}

/** @param {Command[]} commands */
export function showCurl(commands) {
  setText(box, commands.map(spell).join("\n\n"));
}

async function copy() {
  try {
    await navigator.clipboard.writeText(box.textContent ?? "");
    return true;
  } catch {
    // Plain HTTP from another host has no clipboard API.
    getSelection()?.selectAllChildren(box);
    return document.execCommand("copy");
  }
}

let timer = 0;
find("copy", HTMLButtonElement).addEventListener("click", async () => {
  copied.textContent = (await copy()) ? "Copied" : "Press Ctrl+C";
  clearTimeout(timer);
  timer = setTimeout(() => copied.replaceChildren(), CONFIRMATION_MS);
});
