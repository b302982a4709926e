"""A pygame window that displays frames."""

import os

import numpy as np
lazy import pygame

from windy_grid_gym.extras import require_extra


class Window:
    """A window that opens at the first frame. Closing it does not affect other windows."""

    def __init__(self, title: str, fps: int) -> None:
        require_extra("human")
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # otherwise SDL intercepts SIGTERM
        self._title = title
        self._fps = fps
        self._clock = pygame.time.Clock()
        self._window: pygame.Window | SharedDisplay | None = None

    def show_frame(self, frame: np.ndarray) -> None:
        """Display an RGB array, and sleep as needed to limit the frame rate."""
        size = frame.shape[1], frame.shape[0]
        if self._window is None or not pygame.display.get_init():
            pygame.display.init()
            self._window = getattr(pygame, "Window", SharedDisplay)(self._title, size)
            pygame.register_quit(self._clear_handle)  # Gymnasium's envs call pygame.quit() when they close
        for event in pygame.event.get(pygame.WINDOWCLOSE):
            if getattr(event, "window", None):
                event.window.hide()
        self._window.get_surface().blit(pygame.image.frombuffer(frame.tobytes(), size, "RGB"), (0, 0))
        self._window.flip()
        self._clock.tick(self._fps)

    def close(self) -> None:
        if self._window is not None and pygame.display.get_init():
            self._window.destroy()
        self._clear_handle()

    def _clear_handle(self) -> None:
        self._window = None


class SharedDisplay:
    """A substitute for pygame-ce's `Window` in classic pygame, where all envs share one display."""

    def __init__(self, title: str, size: tuple[int, int]) -> None:
        self._title = title
        self._size = size

    def get_surface(self) -> pygame.Surface:
        pygame.display.set_caption(self._title)
        surface = pygame.display.get_surface()
        return surface if surface and surface.get_size() == self._size else pygame.display.set_mode(self._size)

    def flip(self) -> None:
        pygame.display.flip()

    def destroy(self) -> None:
        pygame.display.quit()
