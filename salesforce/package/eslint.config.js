const lwc = require('@salesforce/eslint-config-lwc');

module.exports = [
  { ignores: ['coverage/', '*.config.js'] },
  ...lwc.configs.recommended,
  // The session owns its timers, and clears them when it closes.
  { files: ['**/ambitSession/*.js'], rules: { '@lwc/lwc/no-async-operation': 'off' } },
  {
    files: ['**/__tests__/*.js', 'jest/*.js'],
    languageOptions: { globals: { jest: 'readonly', global: 'readonly' } },
    rules: { '@lwc/lwc/no-unexpected-wire-adapter-usages': 'off' },
  },
];
