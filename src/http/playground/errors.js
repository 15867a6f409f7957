// Shows a failure in words.

import { ApiError } from "./api.js";
import { find } from "./dom.js";

const notice = find("error", HTMLElement);

/** @param {unknown} error */
function explain(error) {
  if (!(error instanceof ApiError)) return `Something went wrong: ${error}`;
  if (error.status === 401) return "This server needs an API key.";
  if (error.status === 429) return `The server is busy: ${error.message}.`;
  if (error.status >= 400 && error.status < 500) return `The server refused the request: ${error.message}.`;
  return `${error.message.charAt(0).toUpperCase()}${error.message.slice(1)}.`;
}

/** @param {unknown} error */
export function showError(error) {
  notice.textContent = explain(error);
  notice.hidden = false;
  notice.scrollIntoView({ block: "nearest" });
}

export function clearError() {
  notice.hidden = true;
}
