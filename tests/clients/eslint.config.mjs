import js from "@eslint/js";

export default [
  js.configs.recommended,
  {
    files: ["src/http/playground/**/*.js"],
    // tsc knows the browser's names, and reports any other.
    rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": ["error", { destructuring: "all" }] },
  },
];
