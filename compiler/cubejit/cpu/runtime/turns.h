// Runs a cube whose units wait for each other: they take turns, each as far as its next barrier.
const i64 SCRATCH_BYTES = SHARED_BYTES + UNITS * sizeof(Unit);

static void run_cube(const Arguments& arguments, i64 cube, char* scratch) {
    Unit* units = (Unit*)(scratch + SHARED_BYTES);
    for (i64 unit = 0; unit < UNITS; unit++) units[unit].resume_at = 0, units[unit].state = READY;
    for (bool any_at_cube_barrier = true; any_at_cube_barrier;) {
        for (i64 first = 0; first < UNITS; first += PLANE_DIM) {
            for (bool any_ran = true; any_ran;) {
                any_ran = false;
                for (i64 unit = first; unit < first + PLANE_DIM && unit < UNITS; unit++) {
                    if (units[unit].state != READY && units[unit].state != FOR_PLANE) continue;
                    units[unit].state = units[unit].run(arguments, cube, unit, scratch);
                    any_ran = true;
                }
            }
        }
        any_at_cube_barrier = false;
        for (i64 unit = 0; unit < UNITS; unit++)
            if (units[unit].state == FOR_CUBE) units[unit].state = READY, any_at_cube_barrier = true;
    }
}
