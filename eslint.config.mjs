import js from '@eslint/js';
import { defineConfig, globalIgnores } from 'eslint/config';
import globals from 'globals';
import typescript from 'typescript-eslint';

export default defineConfig(
  // The Salesforce package has rules of its own.
  globalIgnores(['target/', 'ambit-data/', 'salesforce/package/', 'web/chat/dist/', 'web/client/src/generated.ts']),
  js.configs.recommended,
  { files: ['**/*.{ts,mts,tsx}'], extends: [typescript.configs.strict] },
  { files: ['**/*.mjs'], languageOptions: { globals: globals.node } },
  { files: ['web/**/*.{js,ts}'], languageOptions: { globals: globals.browser } },
);
