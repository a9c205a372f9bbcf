import js from "@eslint/js";
import typescript from "typescript-eslint";

export default [
  { ignores: ["**/target", "**/.penstock-sdk"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
];
