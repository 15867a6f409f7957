// What has changed without the person's doing. It stays until they dismiss it, or newer news of its subject comes.

/** @type {Map<string, string>} */
const bySubject = new Map();

/** Fires `change`. */
export const newsEvents = new EventTarget();

export const news = () => [...bySubject.values()].join(" ");

/**
 * @param {string} subject
 * @param {string} sentence An empty one withdraws the subject's news.
 */
export function announce(subject, sentence) {
  if (sentence) bySubject.set(subject, sentence);
  else bySubject.delete(subject);
  newsEvents.dispatchEvent(new Event("change"));
}

export function dismissNews() {
  for (const subject of [...bySubject.keys()]) announce(subject, "");
}
