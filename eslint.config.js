import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["static/vendor"] },
  js.configs.recommended,
  { files: ["static/**", "tests/browser/**", "benches/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**", "benches/**"], languageOptions: { globals: globals.node } },
];
