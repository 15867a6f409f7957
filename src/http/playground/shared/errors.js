// Puts a failure into words.

import { ApiError } from "./api.js";

/** A failure that the page found itself, with a message for the user. */
export class Problem extends Error {}

/** @param {unknown} error */
export function explain(error) {
  if (error instanceof Problem) return error.message;
  if (!(error instanceof ApiError)) {
    console.warn(error);
    return "The page could not make sense of the server's reply.";
  }
  // The page has no field of these names.
  const message = error.message.replace(/^(prompt|input|context|messages): /, "");
  if (error.status === 401) return "This server needs an API key.";
  if (error.status === 429) return `The server was busy: ${message}.`;
  if (error.status >= 400 && error.status < 500) return `The server refused the request: ${message}.`;
  return `${message.charAt(0).toUpperCase()}${message.slice(1)}.`;
}
