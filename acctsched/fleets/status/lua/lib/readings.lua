-- Which of a fleet's readings are kept: those of the last RECENT_STEPS steps, and the first of each
-- DAY_SPACING milliseconds, up to DAY_POINTS of them.
-- exports: RECENT_STEPS, DAY_POINTS, DAY_SPACING

local RECENT_STEPS, DAY_POINTS, DAY_SPACING = 120, 289, 300000
