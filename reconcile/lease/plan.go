package lease

// plan returns the member that should own each partition, given the members in
// the order in which they joined, and each partition's present holder. Replicas
// that see the same Leases reach the same plan, and the plan stays the same while
// they act on it.
//
// The larger shares go to the members that joined first, so no share grows when a
// replica joins, and none shrinks when one leaves.
func plan(members, holders []string) []string {
	room := make(map[string]int, len(members)) // how many more partitions each member may have
	for i := range holders {
		room[members[i%len(members)]]++
	}

	// Holders keep as many of their partitions as fit in their share.
	owners := make([]string, len(holders))
	for i, holder := range holders {
		if room[holder] > 0 {
			owners[i] = holder
			room[holder]--
		}
	}

	// The other partitions fill the remaining room, in order.
	for i := range owners {
		if owners[i] == "" {
			for room[members[0]] == 0 {
				members = members[1:]
			}
			owners[i] = members[0]
			room[members[0]]--
		}
	}
	return owners
}
