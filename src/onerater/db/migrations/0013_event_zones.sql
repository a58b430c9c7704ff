-- The time came without an offset before the customer existed. It is held as if in UTC, and the
-- revision that leaves the parked list has the same wall time in the customer's zone.
ALTER TABLE events ADD COLUMN awaits_zone boolean NOT NULL DEFAULT false;
