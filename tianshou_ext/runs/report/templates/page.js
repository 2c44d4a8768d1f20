for (const button of document.querySelectorAll(".command button")) {
  button.onclick = async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code);  // for a browser that guards its clipboard
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  };
}

// A card's charts follow its video, and a click on one moves the video to that step.
for (const video of document.querySelectorAll("video")) {
  const card = video.closest("article");
  const [first, last, steps] = ["first", "last", "steps"].map((name) => Number(card.dataset[name]));
  const percentPerSecond = (video.dataset.rate * (last - first)) / steps;
  const follow = () => {
    for (const cursor of card.querySelectorAll(".cursor")) {
      cursor.hidden = false;
      cursor.style.left = `${Math.min(first + video.currentTime * percentPerSecond, last)}%`;
    }
    if (!video.paused) requestAnimationFrame(follow);
  };
  video.onplay = video.onseeked = follow;
  for (const area of card.querySelectorAll(".area")) {
    area.onclick = (event) => {
      const { left, width } = area.getBoundingClientRect();
      video.pause();
      video.currentTime = ((100 * (event.clientX - left)) / width - first) / percentPerSecond;
    };
  }
}
