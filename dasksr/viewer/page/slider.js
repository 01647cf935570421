// The line between the two sides.

import { $ } from "./server.js";

const STEPS = { ArrowLeft: -0.05, ArrowRight: 0.05, Home: -1, End: 1 };

export function addSlider(picture) {
  const slider = $("#slider");
  const move = (split) => {
    picture.setSplit(Math.max(0, Math.min(split, 1)));
    slider.style.left = `${100 * picture.split}%`;
    slider.ariaValueNow = Math.round(100 * picture.split);
  };
  slider.onpointerdown = (event) => slider.setPointerCapture(event.pointerId);
  slider.onpointermove = (event) => {
    if (slider.hasPointerCapture(event.pointerId)) move(event.clientX / $("main").clientWidth);
  };
  slider.onkeydown = (event) => {
    if (event.key in STEPS) {
      event.preventDefault();
      move(picture.split + STEPS[event.key]);
    }
  };
  move(0.5);
}
