// How much of the Write tab's text the next continuation will read.

import { detokenize, tokenize } from "../shared/api.js";
import { promptRoom } from "../shared/sampling.js";
import { promptOf, textOf } from "./pieces.js";

/**
 * Follows the server's rule for `prompt_overflow: "window"`.
 * @param {import("./pieces.js").Piece[]} pieces
 * @param {import("../shared/models.js").Model} model
 * @param {import("../shared/api.js").Options} options
 * @returns {Promise<{ used: number, unread: number }>} The tokens that are read, and the characters before them.
 */
export async function measureReach(pieces, model, options) {
  const prompt = promptOf({ pieces, open: [] });
  const ids = typeof prompt === "string" ? await tokenize(model.name, prompt, options) : prompt;
  const step = Math.max(1, Math.floor(model.context / 4));
  const dropped = step * Math.ceil(Math.max(0, ids.length - promptRoom(model)) / step);
  if (!dropped) return { used: ids.length, unread: 0 };
  const read = (await detokenize(model.name, ids.slice(dropped), options)).replaceAll("\r", "");
  return { used: ids.length - dropped, unread: Math.max(0, textOf(pieces).length - read.length) };
}
