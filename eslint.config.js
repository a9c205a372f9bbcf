import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["**/target", "**/.penstock-sdk", "host/console/assets/libraries"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  { files: ["host/console/**"], languageOptions: { globals: globals.browser } },
];
