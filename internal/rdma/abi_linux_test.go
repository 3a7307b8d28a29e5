//go:build amd64 || arm64

package rdma

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unsafe"

	"github.com/weft/weft/internal/testing/testenv"
)

func TestLayoutsAreThoseOfTheHeaders(t *testing.T) {
	_, noCompiler := exec.LookPath("cc")
	if _, err := os.Stat("/usr/include/rdma/rdma_cma.h"); err != nil || noCompiler != nil {
		testenv.Missing(t, "it needs cc and librdmacm-dev")
	}
	var (
		context ibvContext
		device  ibvDevice
		attr    ibvDeviceAttr
		init    ibvQPInitAttr
		send    ibvSendWR
		done    Completion
		id      cmID
		param   cmConnParam
		event   cmEvent
	)
	source := "#include <rdma/rdma_cma.h>\n"
	holds := func(expression string, value uintptr) {
		source += fmt.Sprintf("_Static_assert((%s) == %d, %q);\n", expression, value, expression)
	}
	for name, fields := range map[string]map[string]uintptr{
		"ibv_device": {"transport_type": unsafe.Offsetof(device.transport), "name": unsafe.Offsetof(device.name)},
		"ibv_context": {
			"ops.alloc_mw": unsafe.Offsetof(context.allocMW), "ops.dealloc_mw": unsafe.Offsetof(context.deallocMW),
			"ops.poll_cq": unsafe.Offsetof(context.pollCQ), "ops.req_notify_cq": unsafe.Offsetof(context.reqNotifyCQ),
			"ops.post_srq_recv": unsafe.Offsetof(context.postSRQRecv), "ops.post_send": unsafe.Offsetof(context.postSend),
			"ops.post_recv": unsafe.Offsetof(context.postRecv), "async_fd": unsafe.Offsetof(context.asyncFd),
		},
		"ibv_device_attr": {
			"": unsafe.Sizeof(attr), "vendor_id": unsafe.Offsetof(attr.vendor), "device_cap_flags": unsafe.Offsetof(attr.capFlags), "max_qp_rd_atom": unsafe.Offsetof(attr.maxResponder),
			"max_qp_init_rd_atom": unsafe.Offsetof(attr.maxInitiator), "max_srq": unsafe.Offsetof(attr.maxSRQ), "max_srq_wr": unsafe.Offsetof(attr.maxSRQWR),
		},
		"ibv_async_event":   {"": unsafe.Sizeof(ibvAsyncEvent{}), "event_type": unsafe.Offsetof(ibvAsyncEvent{}.kind)},
		"ibv_port_attr":     {"active_mtu": unsafe.Offsetof(ibvPortAttr{}.activeMTU)},
		"ibv_mr":            {"lkey": unsafe.Offsetof(ibvMR{}.lkey), "rkey": unsafe.Offsetof(ibvMR{}.rkey)},
		"ibv_mw":            {"rkey": unsafe.Offsetof(ibvMW{}.rkey)},
		"ibv_qp":            {"qp_num": unsafe.Offsetof(ibvQP{}.number)},
		"ibv_comp_channel":  {"fd": unsafe.Offsetof(ibvCompChannel{}.fd)},
		"ibv_srq_init_attr": {"": unsafe.Sizeof(ibvSRQInitAttr{}), "attr.max_sge": unsafe.Offsetof(ibvSRQInitAttr{}.maxSGE)},
		"ibv_qp_init_attr": {
			"": unsafe.Sizeof(init), "srq": unsafe.Offsetof(init.srq), "cap.max_recv_wr": unsafe.Offsetof(init.receives),
			"cap.max_inline_data": unsafe.Offsetof(init.inline), "qp_type": unsafe.Offsetof(init.kind),
		},
		"ibv_qp_attr": {"": unsafe.Sizeof(ibvQPAttr{}), "min_rnr_timer": unsafe.Offsetof(ibvQPAttr{}.minRNRTimer)},
		"ibv_ah_attr": {"": unsafe.Sizeof(ibvAHAttr{})},
		"ibv_sge":     {"": unsafe.Sizeof(Span{}), "lkey": unsafe.Offsetof(Span{}.Key)},
		"ibv_send_wr": {
			"": unsafe.Sizeof(send), "send_flags": unsafe.Offsetof(send.flags), "invalidate_rkey": unsafe.Offsetof(send.invalidate),
			"wr.rdma.rkey": unsafe.Offsetof(send.key), "wr.ud.remote_qpn": unsafe.Offsetof(send.key), "wr.ud.remote_qkey": unsafe.Offsetof(send.qkey),
			"bind_mw.mw": unsafe.Offsetof(send.window), "bind_mw.rkey": unsafe.Offsetof(send.windowKey), "bind_mw.bind_info.mr": unsafe.Offsetof(send.mr),
			"bind_mw.bind_info.length": unsafe.Offsetof(send.length), "bind_mw.bind_info.mw_access_flags": unsafe.Offsetof(send.access),
		},
		"ibv_recv_wr": {"": unsafe.Sizeof(ibvRecvWR{})},
		"ibv_wc":      {"": unsafe.Sizeof(done), "byte_len": unsafe.Offsetof(done.Len), "src_qp": unsafe.Offsetof(done.Source)},
		"rdma_cm_id":  {"qp": unsafe.Offsetof(id.qp), "route.addr.src_addr": unsafe.Offsetof(id.local), "port_num": unsafe.Offsetof(id.port)},
		"rdma_conn_param": {
			"": unsafe.Sizeof(param), "initiator_depth": unsafe.Offsetof(param.initiator), "rnr_retry_count": unsafe.Offsetof(param.rnrRetries),
		},
		"rdma_cm_event": {
			"status": unsafe.Offsetof(event.status), "param.conn.private_data_len": unsafe.Offsetof(event.dataLen),
			"param.conn.initiator_depth": unsafe.Offsetof(event.initiator), "param.ud.ah_attr": unsafe.Offsetof(event.route), "param.ud.qp_num": unsafe.Offsetof(event.qp),
		},
	} {
		for field, value := range fields {
			if field == "" {
				holds("sizeof(struct "+name+")", value)
			} else {
				holds("offsetof(struct "+name+", "+field+")", value)
			}
		}
	}
	for name, value := range map[string]uintptr{
		"IBV_TRANSPORT_IWARP": transportIWARP, "IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B": capWindows,
		"IBV_PORT_ACTIVE": portActive, "IBV_QPT_RC": qpReliable, "IBV_QPT_UD": qpDatagram, "IBV_QP_MIN_RNR_TIMER": attrMinRNRTimer,
		"IBV_QPS_ERR": stateError, "IBV_WR_SEND": opSend, "IBV_WR_RDMA_READ": opRead, "IBV_WR_LOCAL_INV": opInvalidate, "IBV_WR_BIND_MW": opBind,
		"IBV_SEND_INLINE": uintptr(Inline), "IBV_ACCESS_MW_BIND": uintptr(Bindable), "RDMA_CM_EVENT_ESTABLISHED": uintptr(Established),
		"IBV_ACCESS_RELAXED_ORDERING": uintptr(Relaxed), "RDMA_OPTION_ID_TOS": optionTrafficClass, "IBV_EVENT_DEVICE_FATAL": eventDeviceFatal,
		"IBV_EVENT_PORT_ACTIVE": eventPortActive, "IBV_EVENT_PORT_ERR": eventPortError, "IBV_EVENT_QP_LAST_WQE_REACHED": eventLastReceive,
		"IBV_WC_RETRY_EXC_ERR": uintptr(Unanswered), "RDMA_PS_TCP": spaceReliable, "RDMA_PS_UDP": spaceDatagram, "RDMA_OPTION_ID_ACK_TIMEOUT": optionAckTimeout, "RDMA_UDP_QKEY": datagramKey,
	} {
		holds(name, value)
	}
	cc := exec.Command("cc", "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}
