const js = require("@eslint/js");
const { defineConfig, globalIgnores } = require("eslint/config");
const globals = require("globals");
const typescript = require("typescript-eslint");

module.exports = defineConfig(
  globalIgnores(["target/", "clients/typescript/dist/"]),
  js.configs.recommended,
  { files: ["**/*.ts"], extends: [typescript.configs.recommended] },
  { files: ["src/http/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["src/http/**"], languageOptions: { globals: globals.node } },
);
