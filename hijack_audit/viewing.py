"""Results that show themselves in a notebook."""


class Viewable:
    def _repr_html_(self) -> str:
        # The one import that points upward: Jupyter asks the result, and the report draws it.
        from hijack_audit.report.views import html

        return html(self)
