import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["static/vendor"] },
  js.configs.recommended,
  { files: ["static/**", "tests/browser/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/**"], languageOptions: { globals: globals.node } },
];
