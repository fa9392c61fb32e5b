"""Strings, pictures and lists that Jupyter displays as what they are."""


class Markdown(str):
    def _repr_markdown_(self) -> str:
        return str(self)


class Png(bytes):
    def _repr_png_(self) -> bytes:
        return bytes(self)

    def __repr__(self) -> str:
        return f"<PNG of {len(self):,} bytes>"


class Several[T](list[T]):
    def _ipython_display_(self) -> None:
        from IPython.display import display

        display(*self)
