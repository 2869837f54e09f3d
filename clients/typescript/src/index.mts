// Both module systems load the one CommonJS build, so `instanceof` works across them.
export * from "./index.js";
