// Keeps the playground's encoded state in the URL fragment, so that it survives a reload.
const WRITE_INTERVAL_MS = 400; // Safari allows 100 history updates in 30 seconds
const BACKUP_KEY = "optim-playground-backup";

/** Call `action` with the tab's storage, unless that is blocked. @param {(storage: Storage) => void} action */
function useSessionStorage(action) {
  try {
    action(sessionStorage);
  } catch {
    // Only the backup is lost
  }
}

export class UrlStore {
  #fragment = ""; // of the current state
  #isWritePending = false;
  #timeoutId = 0;

  /** If the page was reloaded before a throttled write, complete that write from its backup. */
  restoreBackup() {
    const [navigation] = /** @type {PerformanceNavigationTiming[]} */ (
      performance.getEntriesByType("navigation")
    );
    useSessionStorage((storage) => {
      const [staleFragment, fragment] = JSON.parse(storage.getItem(BACKUP_KEY) ?? "[]");
      if (navigation?.type !== "navigate" && staleFragment === location.hash)
        history.replaceState(null, "", fragment);
    });
  }

  /** Take `fragment` as the state that the URL now stands for. @param {string} fragment */
  reset(fragment) {
    this.#fragment = fragment;
    this.#isWritePending = false;
    useSessionStorage((storage) => storage.removeItem(BACKUP_KEY));
  }

  /** Write `fragment` to the URL, unless the state is unchanged. @param {string} fragment */
  save(fragment) {
    if (fragment === this.#fragment) return;
    this.#fragment = fragment;
    if (!this.#timeoutId) return this.#write();
    this.#isWritePending = true;
    const backup = JSON.stringify([location.hash, fragment]);
    useSessionStorage((storage) => storage.setItem(BACKUP_KEY, backup));
  }

  #write() {
    history.replaceState(null, "", this.#fragment);
    this.#isWritePending = false;
    this.#timeoutId = setTimeout(() => {
      this.#timeoutId = 0;
      if (this.#isWritePending) this.#write();
    }, WRITE_INTERVAL_MS);
  }
}
