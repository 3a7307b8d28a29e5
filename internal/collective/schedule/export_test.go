package schedule

// SetSegments gives every row a segment shorter than NewTable allows, so that
// small vectors make long pipelines.
func (t *Table) SetSegments(n int64) {
	for _, rows := range t.rows {
		for i := range rows {
			rows[i].segment = n
		}
	}
}
