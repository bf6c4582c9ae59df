// Kubernetes quantities as plain numbers: near enough to draw and sum. The registry has already checked their form.

const SUFFIXES = {
  n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18,
  Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40, Pi: 2 ** 50, Ei: 2 ** 60,
};

export function parseQuantity(text) {
  const [suffix] = text.match(/[a-zA-Z]*$/);
  return parseFloat(text) * (SUFFIXES[suffix] ?? 1);
}
