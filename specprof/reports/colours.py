"""The colours that the dashboard and the HTML report share."""

from specprof.analysis.series.step_timeline import UNMEASURED

# From Okabe and Ito's palette, which stays distinct for colour-blind readers.
COLOURS = {
    "draft": "#009E73",
    "verify": "#0072B2",
    "transfer": "#D55E00",
    "rank_wait": "#E69F00",
    "sample": "#CC79A7",
    "host": "#999999",
    UNMEASURED: "#666666",
}
ACCEPTED_COLOUR = "#56B4E9"
