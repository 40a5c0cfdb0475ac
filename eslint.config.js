import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".venv/", "lamina-demo/", "runs/", "**/*_files/"] },
  js.configs.recommended,
  {
    files: ["src/**/*.js"],
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "smart"],
      "max-len": ["error", { code: 100 }],
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-globals": ["error", "event", "name", "open", "status", "top"],
      "no-restricted-imports": [
        "error",
        { patterns: [{ regex: "^(?!lamina/)", message: "The page maps only lamina/… names." }] },
      ],
      "no-restricted-properties": [
        "error",
        ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
          property,
          message: "Users' text must stay text: build nodes with dom.js.",
        })),
      ],
    },
  },
];
