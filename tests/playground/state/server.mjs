// A stand-in for the server that is slow, fails and restarts at random. Its models have different token ids.

const END = "<|end|>";
const WORDS = [" the", " sea", " was", " calm", " and", " dark"];
const IDS_PER_MODEL = 1000;
const FIRST_WORD = 500;

export const KEY = "sesame";

export class Model {
  constructor(name, version) {
    Object.assign(this, { name, fingerprint: `${name}${version}`, end: version * IDS_PER_MODEL });
  }

  encode(text) {
    return [...text].map((character) => this.end + character.codePointAt(0));
  }

  idOf(word) {
    return word === END ? this.end : this.end + FIRST_WORD + WORDS.indexOf(word);
  }

  /** It is null if an id is another model's. */
  decode(ids) {
    const own = ids.map((id) => id - this.end);
    if (own.some((id) => id < 0 || id >= IDS_PER_MODEL)) return null;
    return own.map((id) => (id ? (WORDS[id - FIRST_WORD] ?? String.fromCodePoint(id)) : END)).join("");
  }
}

export const suggestionFor = (prompt) => `<${prompt.length}>`;

const refusal = (status, code) => Response.json({ error: { message: "no", code } }, { status });

export class Server {
  /** One of `ready`, `away`, `loading` and `locked`, which is ready for whoever has the key. */
  condition = "ready";
  models = [new Model("first", 1), new Model("second", 2)];
  /** Whether requests fail at random. */
  isFlaky = true;
  /** Each stream that was asked for, with the text that has been sent so far. */
  streams = [];
  faults = [];

  constructor(clock, random) {
    Object.assign(this, { clock, random });
  }

  #delay() {
    return this.random.of([0, 0, 0, 0, 5, 5, 40, 400]);
  }

  fetch(url, { body, headers, signal }) {
    return new Promise((resolve, reject) => {
      // An answer that has been abandoned may still arrive.
      if (this.random.chance(0.5)) signal?.addEventListener("abort", () => reject(signal.reason));
      const response = this.#respond(new URL(url), body && JSON.parse(body), headers);
      this.clock.set(() => (response ? resolve(response) : reject(new TypeError("offline"))), this.#delay());
    });
  }

  #respond({ pathname, searchParams }, body, headers) {
    if (this.condition === "away" || (this.isFlaky && this.random.chance(0.02))) return null;
    if (this.condition === "loading") return refusal(503, "model_loading");
    const hasKey = headers.Authorization === `Bearer ${KEY}`;
    if (this.condition === "locked" && !hasKey) return refusal(401, "invalid_api_key");
    if (pathname === "/info") {
      const describe = ({ name, fingerprint }) => ({ id: name, fingerprint, max_model_len: 1e5, defaults: {} });
      return Response.json({ models: this.models.map(describe) });
    }
    const model = this.models.find(({ name }) => name === (body?.model ?? searchParams.get("model")));
    if (!model) return refusal(404, "model_not_found");
    if (this.isFlaky && pathname.startsWith("/v1/") && this.random.chance(0.15)) return refusal(429, "queue_full");
    const ids = body?.tokens ?? body?.prompt;
    if (Array.isArray(ids) && model.decode(ids) === null) return refusal(400, null);
    const answer = {
      "/tokenizer_info": () => ({ bos_token_id: model.end, end_token_ids: [model.end] }),
      "/tokenize": () => ({ tokens: model.encode(body.prompt) }),
      "/detokenize": () => ({ prompt: model.decode(body.tokens) }),
      "/v1/suggestions": () => ({ data: [{ text: suggestionFor(body.prompt), label: "word" }] }),
      "/v1/surprisal": () => this.#score(model, body),
      "/v1/completions": () => this.#complete(model, body),
      "/v1/chat/completions": () => (body.stream ? this.#chat(model, body) : { usage: { prompt_tokens: 1 } }),
    }[pathname]();
    return answer instanceof Response ? answer : Response.json(answer);
  }

  #score(model, { input }) {
    const word = { word: input, start: 0, end: input.length, logprob: -model.end, entropy: 1, rank: 1 };
    return { data: [{ logprob: word.logprob, scored_tokens: 1, tokens: [], words: [word] }] };
  }

  /** Half of the replies are alike, as under a fixed seed. */
  #words() {
    if (this.random.chance(0.5)) return WORDS.slice(0, 2);
    return Array.from({ length: 1 + this.random.below(4) }, () => this.random.of(WORDS));
  }

  #complete(model, { prompt }) {
    const text = Array.isArray(prompt) ? model.decode(prompt) : prompt;
    const label = (word) => `token_id:${model.idOf(word)}`;
    const top = Object.fromEntries([...WORDS, END].map((word, index) => [label(word), -1 - index]));
    const words = this.#words();
    // Healing: the first token spells again what the typed text ends with.
    const healed = [3, 2, 1].find((length) => prompt === text && text.endsWith(words[0].slice(0, length))) ?? 0;
    const parts = words.map((word, index) => word.slice(index ? 0 : healed));
    return this.#stream({ model, prompt: text }, parts, (part, index) => ({
      choices: [
        {
          text: part,
          finish_reason: index === words.length - 1 ? "length" : null,
          logprobs: { tokens: [label(words[index])], token_logprobs: [-1], top_logprobs: [top] },
        },
      ],
      usage: { prompt_tokens: text.length },
    }));
  }

  #chat(model, { messages }) {
    const words = this.#words();
    return this.#stream({ model, messages: messages.map(({ content }) => content) }, words, (content, index) => ({
      choices: [{ delta: { content }, finish_reason: index === words.length - 1 ? "length" : null }],
    }));
  }

  #stream(request, parts, eventOf) {
    const stream = { ...request, sent: "" };
    this.streams.push(stream);
    const send = (controller, index) => {
      const write = (data) => controller.enqueue(new TextEncoder().encode(`data: ${data}\n\n`));
      if (index === parts.length) write("[DONE]");
      if (index === parts.length || (this.isFlaky && this.random.chance(0.08))) return controller.close();
      stream.sent += parts[index];
      write(JSON.stringify(eventOf(parts[index], index)));
      this.clock.set(() => send(controller, index + 1), this.#delay());
    };
    return new Response(new ReadableStream({ start: (each) => this.clock.set(() => send(each, 0), this.#delay()) }));
  }
}
