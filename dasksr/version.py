__version__ = "0.4.0"
#: Raise this in any release that changes an output's pixels or a writer's receipts. Older jobs
#: then start again, and older archives are redone. Up to dasksr 0.3.0 it was 1.
PIXEL_VERSION = 2
