"""``tidemill doctor``: one small job, and what it shows of a site."""
