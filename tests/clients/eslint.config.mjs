import js from "@eslint/js";

const NODE_NAMES = [
  ...["AbortController", "AbortSignal", "CustomEvent", "Event", "EventTarget", "process", "ReadableStream", "Response"],
  ...["TextDecoderStream", "TextEncoder", "URL", "URLSearchParams"],
];

export default [
  js.configs.recommended,
  {
    files: ["tests/playground/state/*.mjs"],
    languageOptions: { globals: Object.fromEntries(NODE_NAMES.map((name) => [name, "readonly"])) },
  },
  {
    files: ["src/http/playground/**/*.js"],
    // tsc knows the browser's names, and reports any other.
    rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": ["error", { destructuring: "all" }] },
  },
];
