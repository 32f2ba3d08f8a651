-- The part of the migration to format 4 that needs the new functions. It runs once, in the same transaction.

-- Reference tables get their new triggers.
DO $$
DECLARE
    target regclass;
BEGIN
    FOR target IN SELECT tgrelid FROM pg_trigger WHERE tgname = 'pgweave_admit' LOOP
        PERFORM pgweave.fit_reference(target, false), pgweave.fit_reference(target, true);
    END LOOP;
    PERFORM pgweave.fit_owner_functions();
END $$;
