package core

import "github.com/weft/weft/internal/mem"

// A batch is ordered after the work that its blocks' streams had when it was started. Its
// lists start later, and under the lock. So each stream is marked once, beforehand.

// marks is the present end of each queue of a Batch.
type marks map[any]mem.Ordered

// findQueues keeps one Span of each queue.
func (b *Batch) findQueues() {
	for i := range b.lists {
		if span, ok := b.lists[i].span.(mem.Queued); ok {
			if b.queues == nil {
				b.queues = make(map[any]mem.Queued)
			}
			b.queues[span.Queue()] = span
		}
	}
}

// mark needs no lock.
func (b *Batch) mark() (all marks) {
	if b.queues != nil {
		all = make(marks, len(b.queues))
	}
	for queue, span := range b.queues {
		all[queue] = span.Mark()
	}
	return all
}

// memory returns a view of one of the Batch's spans.
func (all marks) memory(span mem.Span) mem.Memory {
	if queued, ok := span.(mem.Queued); ok {
		return queued.MemoryAfter(all[queued.Queue()])
	}
	return span.Memory()
}
