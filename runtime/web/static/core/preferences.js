// The reader's choice of theme and time zone, which the browser remembers.

export const preferences = { theme: "system", zone: "local" };

function apply() {
  document.documentElement.dataset.theme = preferences.theme;
}

export function prefer(name, value) {
  preferences[name] = value;
  apply();
  try {
    localStorage.setItem(`runtime.${name}`, value);
  } catch {
    // With storage switched off, the choice lasts as long as the page.
  }
}

try {
  for (const name in preferences) {
    preferences[name] = localStorage.getItem(`runtime.${name}`) ?? preferences[name];
  }
} catch {
  // As above.
}
apply();
