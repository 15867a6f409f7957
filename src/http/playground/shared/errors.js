// Puts a failure into words.

import { ApiError } from "./api.js";

/** The page has no field of these names, so it leaves them out of a message. */
const UNSEEN_FIELDS = ["prompt", "input", "context", "messages"];

/** A failure that the page found itself, with a message for the user. */
export class Problem extends Error {}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Problem) return error.message;
  if (!(error instanceof ApiError)) {
    console.warn(error);
    return "The page could not make sense of the server's reply.";
  }
  const label = UNSEEN_FIELDS.includes(error.param ?? "") ? `${error.param}: ` : "";
  const message = error.message.startsWith(label) ? error.message.slice(label.length) : error.message;
  if (error.status === 401) return "This server needs an API key. Enter one with the button at the top.";
  if (error.status === 429) return `The server was busy: ${message}.`;
  if (error.status >= 400 && error.status < 500) return `The server refused the request: ${message}.`;
  return `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
}
