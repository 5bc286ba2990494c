<!-- Two 0.5 m links in a horizontal plane. The armature stands for geared motors. -->
<mujoco model="planar2">
  <compiler angle="radian"/>
  <default>
    <joint axis="0 0 1" armature="0.5" actuatorfrcrange="-300 300"/>
    <geom mass="0" rgba="0.22 0.24 0.28 1"/>
    <position kp="100" kv="20"/>
  </default>
  <worldbody>
    <geom type="cylinder" fromto="0 0 0 0 0 0.17" size="0.055"/>
    <body name="upper_arm" pos="0 0 0.2">
      <joint name="shoulder"/>
      <geom type="capsule" fromto="0 0 0 0.5 0 0" size="0.028" mass="1.0" rgba="0.9 0.91 0.93 1"/>
      <geom type="cylinder" size="0.045 0.035" rgba="0.25 0.47 0.75 1"/>
      <body name="forearm" pos="0.5 0 0">
        <joint name="elbow"/>
        <geom type="capsule" fromto="0 0 0 0.5 0 0" size="0.02" mass="0.6" rgba="0.9 0.91 0.93 1"/>
        <geom type="cylinder" size="0.037 0.035" rgba="0.25 0.47 0.75 1"/>
        <geom type="capsule" fromto="0.5 0 0 0.5 0 -0.16" size="0.007"/>
        <site name="tip" pos="0.5 0 -0.17"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="shoulder"/>
    <position joint="elbow"/>
  </actuator>
  <keyframe>
    <key name="home" qpos="0.5824 1.9769"/>
  </keyframe>
</mujoco>
