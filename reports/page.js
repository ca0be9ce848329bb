"use strict";
// Each case is [status, device, id, detail]. Rows are made on demand, since a host can have 40,000.
const cases = JSON.parse(document.getElementById("case-data").textContent);
const texts = cases.map((fields) => fields.join(" ").toLowerCase());
const box = document.getElementById("search");
const mostRows = 200;

function show() {
  const terms = box.value.toLowerCase().match(/"[^"]*"?|[^\s"]+/g) ?? [];
  const words = terms.map((term) => term.replaceAll('"', ""));
  const found = cases.filter((_, index) => words.every((word) => texts[index].includes(word)));
  const table = document.getElementById("matches");
  table.replaceChildren();
  for (const fields of found.slice(0, mostRows)) {
    const row = table.insertRow();
    for (const field of fields) row.insertCell().textContent = field;
    row.cells[0].className = fields[0];
  }
  document.getElementById("count").textContent =
    `${found.length} of ${cases.length} cases` + (found.length > mostRows ? `; the first ${mostRows} are shown` : "");
}

box.addEventListener("input", show);
for (const link of document.querySelectorAll("[data-search]")) {
  link.addEventListener("click", () => {
    box.value = link.dataset.search;
    show();
  });
}
show();
