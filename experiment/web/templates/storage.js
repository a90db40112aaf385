// Keeps a participant's log files in IndexedDB, which syncs each transaction to disk. localStorage does not.

const OBJECT_STORE = "practice";

function waitForRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function openDatabase() {
  const request = indexedDB.open("risklearn");
  request.onupgradeneeded = () => request.result.createObjectStore(OBJECT_STORE);
  return waitForRequest(request);
}

function generateRandomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// The record of one participant's practice. Only the tab that loaded it last may write it.
class PracticeStore {
  constructor(database, key) {
    this.database = database;
    this.key = key;
    this.tabId = generateRandomId();
  }

  // Resolves to the record, once `update` has changed it and it is on disk.
  updateRecord(update) {
    const transaction = this.database.transaction(OBJECT_STORE, "readwrite", { durability: "strict" });
    const objectStore = transaction.objectStore(OBJECT_STORE);
    const request = objectStore.get(this.key);
    let record;
    request.onsuccess = () => {
      record = request.result ?? { computerId: generateRandomId(), files: {} };
      update(record);
      objectStore.put(record, this.key);
      transaction.commit();
    };
    return new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(record);
      transaction.onabort = () => reject(transaction.error);
    });
  }

  async hasFiles() {
    const record = await waitForRequest(this.database.transaction(OBJECT_STORE).objectStore(OBJECT_STORE).get(this.key));
    return Object.keys(record?.files ?? {}).length > 0;
  }

  claimRecord() {
    return this.updateRecord((record) => (record.tabId = this.tabId));
  }

  // Resolves to false, and stores nothing, if another tab has claimed the record.
  async storeFiles(textsByName) {
    const record = await this.updateRecord((record) => {
      if (record.tabId === this.tabId) Object.assign(record.files, textsByName);
    });
    return record.tabId === this.tabId;
  }
}
